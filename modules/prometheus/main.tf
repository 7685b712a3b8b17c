# Targets for Prometheus's file discovery, one for each instance.

variable "labels" {
  description = "Labels for every target."
  type        = map(string)
  default     = {}

  validation {
    condition     = alltrue([for name in keys(var.labels) : can(regex("^[A-Za-z_]\\w*$", name))])
    error_message = "A label's name has letters, digits and underscores, and starts with no digit."
  }
}

variable "meta_labels" {
  description = "Labels to take from each instance's meta: the label's name, and the key to read."
  type        = map(string)
  default     = {}

  validation {
    condition     = alltrue([for name in keys(var.meta_labels) : can(regex("^[A-Za-z_]\\w*$", name))])
    error_message = "A label's name has letters, digits and underscores, and starts with no digit."
  }
}

locals {
  targets = [for key, endpoint in local.endpoints : merge(var.services[key], { endpoint = endpoint })]

  groups = [
    for one in local.targets : jsonencode({
      targets = [one.endpoint]
      labels = merge(
        {
          service            = one.name
          node               = try(one.node, "")
          datacenter         = try(one.node_datacenter, "")
          __meta_tfsync_tags = ",${join(",", try(one.tags, []))},"
        },
        var.labels,
        { for label, name in var.meta_labels : label => one.meta[name] if can(one.meta[name]) },
      )
    })
  ]

  content = "[${join(",", [for group in local.groups : "\n  ${group}"])}\n]\n"
}
