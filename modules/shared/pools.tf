# Groups the instances by service, under names that a load balancer accepts.

variable "service_names" {
  description = "More services that are listed even with no instances, so that what refers to them stays valid."
  type        = list(string)
  default     = []
}

locals {
  plain_names = {
    for name in concat(var.service_names, keys(var.named_services), keys(local.is_split)) : lower(name) => true...
  }

  # A plain name stays when its service is split, because a configuration that refers to it would
  # otherwise be refused. Not so with `namespaces`, or a task for each namespace would list it twice.
  listed = concat(
    [for name in var.service_names : lower(name)],
    tolist(setsubtract(keys(local.plain_names), [for name, _ in var.namespaces : lower(name)])),
  )

  # A pool's id is its service in JSON.
  pool_services = {
    for one in concat([for name in local.listed : { name = name, namespace = "" }], local.declared, values(local.service_of)) :
    jsonencode(one) => one...
  }
  members = { for key, _ in local.endpoints : jsonencode(local.service_of[key]) => key... }

  # A name that has to change gets a hash of the original. So does one that looks as if it had.
  safe = {
    for text, _ in { for text in concat(keys(local.plain_names), keys(local.endpoints)) : text => true... } : text => (
      can(regex("^[\\w][\\w.-]*$", text)) && length(text) <= 200 && !can(regex("__[0-9a-f]{16}$", text))
      ? text
      : "${replace(substr(text, 0, 100), "/\\W/", "_")}__${substr(sha256(text), 0, 16)}"
    )
  }

  # NAME.NAMESPACE, unless that is unsafe or could be another's: a service may have a dot in its name.
  # The hash is of upper case text, which no service's name is.
  dotted   = { for id, all in local.pool_services : id => "${all[0].name}.${all[0].namespace}" if all[0].namespace != "" }
  is_taken = merge({ for text in toset(values(local.dotted)) : text => false }, { for name, _ in local.plain_names : name => true })
  pool_names = {
    for id, all in local.pool_services : id => all[0].namespace == "" ? local.safe[all[0].name] : (
      local.safe[all[0].name] == all[0].name && can(regex("^[a-z0-9]+([_-][a-z0-9]+)*$", all[0].namespace)) && length(all[0].namespace) <= 64 && !local.is_taken[local.dotted[id]]
      ? local.dotted[id]
      : "${replace(substr(local.dotted[id], 0, 100), "/\\W/", "_")}__${substr(sha256("NS${id}"), 0, 16)}"
    )
  }

  # The keys of each pool's instances.
  pools = {
    for id, members in merge({ for id, _ in local.pool_names : id => [] }, local.members) : local.pool_names[id] => members
  }

  # A whole number, or null for an instance that has no weight.
  weights = { for key, one in var.services : key => try(max(0, ceil(one.weight)), null) }

  header = "# Written by Terraform from the service catalog. Edits are overwritten.\n"
}
