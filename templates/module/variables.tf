# What tfsync passes in. Attributes that the module does not use may be deleted.
# Declare a variable here for each of the task's `arguments`.

variable "services" {
  description = "The instances of the services that the task watches."
  type = map(object({
    id                    = string
    name                  = string
    kind                  = string
    address               = string
    port                  = number
    meta                  = map(string)
    tags                  = list(string)
    namespace             = string
    status                = string
    node                  = string
    node_id               = string
    node_address          = string
    node_datacenter       = string
    node_tagged_addresses = map(string)
    node_meta             = map(string)
    cts_user_defined_meta = map(string)
  }))
}

variable "catalog_services" {
  description = "With a catalog-services condition: the matching services, each with its tags."
  type        = map(list(string))
  default     = {}
}

variable "consul_kv" {
  description = "With a consul-kv condition or module input: the matching keys, each with its value."
  type        = map(string)
  default     = {}
}

variable "outputs" {
  description = "With an outputs module input: the outputs of each task in depends_on."
  type        = any
  default     = {}
}
