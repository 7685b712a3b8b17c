# Turns the catalog's text into values that are safe in any syntax. Every module links to this file.

variable "services" {
  description = "The instances, from tfsync."
  type = map(object({
    name            = string
    address         = string
    port            = optional(number, 0)
    tags            = optional(list(string), [])
    meta            = optional(map(string), {})
    node            = optional(string, "")
    node_address    = optional(string, "")
    node_datacenter = optional(string, "")
  }))
}

locals {
  addresses = {
    for key, one in var.services : key => lower(trim(one.address != "" ? one.address : one.node_address, "[]"))
  }

  # The canonical form, so that two spellings of an address are one.
  ips = {
    for key, address in local.addresses :
    key => try(cidrhost("${address}/${length(split(":", address)) > 1 ? 128 : 32}", 0), "")
  }

  # The last label starts with a letter, or a mistyped IP address would pass for a name.
  host_name = "^([a-z0-9_][a-z0-9_-]{0,62}\\.)*[a-z][a-z0-9_-]{0,62}\\.?$"

  # Those with a usable address. A `port` of 0 means none.
  instances = {
    for key, ip in local.ips : key => {
      service = lower(var.services[key].name)
      kind    = ip == "" ? "name" : length(split(":", ip)) > 1 ? "ipv6" : "ipv4"
      host    = ip == "" ? local.addresses[key] : ip
      port    = var.services[key].port > 0 && var.services[key].port < 65536 ? var.services[key].port : 0
    }
    if ip == "" ? can(regex(local.host_name, local.addresses[key])) : ip != "0.0.0.0" && ip != "::"
  }
}
