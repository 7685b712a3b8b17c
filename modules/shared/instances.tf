# Turns the catalog's text into values that are safe in any syntax. Every module links to this file.

# It has no type, because converting to map(object) takes time quadratic in the number of instances.
variable "services" {
  description = "The instances, by key. Each has a name, an address and a port, and may have the rest that tfsync passes."
  type        = any
}

# Each step carries along what the next needs. Terraform walks all of a collection that is named in
# `try`, `can` or `lookup`, so looking an instance up that way in a loop takes quadratic time.
locals {
  written = {
    for key, one in var.services : key => {
      address = lower(trim(one.address != "" ? one.address : try(one.node_address, ""), "[]"))
      port    = one.port > 0 && one.port < 65536 ? one.port : 0
    }
  }

  # The canonical form, so that two spellings of an IP address are one.
  parsed = {
    for key, one in local.written : key => merge(one, {
      ip = try(cidrhost("${one.address}/${length(split(":", one.address)) > 1 ? 128 : 32}", 0), "")
    })
  }

  # The last label starts with a letter, or a mistyped IP address would pass for a name.
  host_name = "^([a-z0-9_][a-z0-9_-]*\\.)*[a-z][a-z0-9_-]*\\.?$"

  # `kind` is ipv4, ipv6, name or unusable. A `port` of 0 means none.
  instances = {
    for key, one in local.parsed : key => {
      host = one.ip == "" ? one.address : one.ip
      port = one.port
      kind = (
        one.ip == "" ? (length(one.address) < 255 && can(regex(local.host_name, one.address)) ? "name" : "unusable") :
        one.ip == "0.0.0.0" || one.ip == "::" ? "unusable" :
        length(split(":", one.ip)) > 1 ? "ipv6" : "ipv4"
      )
    }
  }
}
