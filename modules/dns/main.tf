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

  ipv4 = { for one in local.instances : one.service => one.host... if one.kind == "ipv4" }
  ipv6 = { for one in local.instances : one.service => one.host... if one.kind == "ipv6" }

  # A name that is not one DNS label gets a hash of the original. So does one that looks as if it had.
  labels = {
    for name in keys(merge(local.ipv4, local.ipv6)) : name => (
      can(regex("^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$", name)) && !can(regex("--[0-9a-f]{16}$", name))
      ? name
      : "${coalesce(trim(substr(replace(name, "/[^a-z0-9]+/", "-"), 0, 45), "-"), "service")}--${substr(sha256(name), 0, 16)}"
    )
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
