# Tells apart the services that have one name in several namespaces.

variable "namespaces" {
  description = "For a service's name, the namespaces that are kept apart even while only one has instances."
  type        = map(list(string))
  default     = {}
}

variable "named_services" {
  description = "The services that the task names, each with its namespaces if it names several. tfsync sets this."
  type        = map(list(string))
  default     = {}
}

locals {
  # No namespace and `default` are one, and are "" here.
  declared = flatten([
    for given in [var.namespaces, var.named_services] : [
      for name, namespaces in given : [
        for namespace in namespaces : { name = lower(name), namespace = namespace == "default" ? "" : namespace }
      ]
    ]
  ])

  # A key ends in the catalog's name wherever a task can have several catalogs.
  origins = {
    for key, one in var.services : key => {
      name      = lower(one.name)
      namespace = try(coalesce(one.namespace), "default") == "default" ? "" : one.namespace
      catalog   = try(regex("@[^.@]*$", key), "")
    }
  }
  places = {
    for name, all in { for one in local.origins : one.name => one... } :
    name => { for namespace, catalogs in { for one in all : one.namespace => one.catalog... } : namespace => toset(catalogs) }
  }

  # Who joins Consul's `web` with Kubernetes' `shop/web` wants one pool. So the default namespace
  # differs from another only within one catalog.
  is_split = merge(
    {
      for name, catalogs in local.places : name => (
        length(catalogs) == 2 && contains(keys(catalogs), "") ? length(setintersection(values(catalogs)...)) > 0 : length(catalogs) > 1
      )
    },
    { for name, _ in { for one in local.declared : one.name => true... } : name => true },
  )

  # Each instance's service. Its `namespace` is "" if the name alone stands for it.
  service_of = {
    for key, one in local.origins : key => { name = one.name, namespace = local.is_split[one.name] ? one.namespace : "" }
  }
}
