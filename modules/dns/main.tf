# A and AAAA records for each service, by RFC 2136 updates.

terraform {
  required_version = ">= 1.4"

  required_providers {
    dns = {
      source  = "hashicorp/dns"
      version = "~> 3.4"
    }
  }
}

variable "zone" {
  description = "The zone that gets the records."
  type        = string
}

variable "ttl" {
  description = "How long resolvers may keep a record, in seconds."
  type        = number
  default     = 30
}

locals {
  zone = "${lower(trimsuffix(var.zone, "."))}."

  # These keys are in the state, so a service that needs no namespace has just its name. No name has
  # upper case, so none can be taken for a key with a namespace.
  ids = { for key, one in local.service_of : key => one.namespace == "" ? one.name : "${one.name} IN ${one.namespace}" }

  ipv4 = { for key, one in local.instances : local.ids[key] => one.host... if one.kind == "ipv4" }
  ipv6 = { for key, one in local.instances : local.ids[key] => one.host... if one.kind == "ipv6" }

  parts = {
    for id, all in { for key, one in local.service_of : local.ids[key] => one... } :
    id => all[0].namespace == "" ? [all[0].name] : [all[0].name, all[0].namespace]
  }

  # A name that is not one DNS label gets a hash of the original. So does one that looks as if it had.
  labels = {
    for id in keys(merge(local.ipv4, local.ipv6)) : id => join(".", [for name in local.parts[id] : (
      can(regex("^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$", name)) && !can(regex("--[0-9a-f]{16}$", name))
      ? name
      : "${coalesce(trim(substr(replace(name, "/[^a-z0-9]+/", "-"), 0, 45), "-"), "service")}--${substr(sha256(name), 0, 16)}"
    )])
  }
}

resource "dns_a_record_set" "service" {
  for_each = local.ipv4

  zone      = local.zone
  name      = local.labels[each.key]
  addresses = toset(each.value)
  ttl       = var.ttl
}

resource "dns_aaaa_record_set" "service" {
  for_each = local.ipv6

  zone      = local.zone
  name      = local.labels[each.key]
  addresses = toset(each.value)
  ttl       = var.ttl
}

output "names" {
  description = "The domain name of each service that has a record."
  value       = { for name, label in local.labels : name => "${label}.${local.zone}" }
}

output "skipped" {
  description = "The keys of the instances that have no IP address."
  value       = [for key, one in local.instances : key if !contains(["ipv4", "ipv6"], one.kind)]
}
