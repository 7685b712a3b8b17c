# Groups the instances by service, under names that a load balancer accepts.

variable "service_names" {
  description = "Services that are listed even with no instances, so that what refers to them stays valid."
  type        = list(string)
  default     = []
}

locals {
  members    = { for key, endpoint in local.endpoints : local.instances[key].service => key... }
  pool_names = keys({ for name in concat(var.service_names, [for one in var.services : one.name]) : lower(name) => true... })

  # A name that has to change gets a hash of the original. So does one that looks as if it had.
  safe = {
    for text, _ in { for text in concat(local.pool_names, keys(local.endpoints)) : text => true... } : text => (
      can(regex("^[\\w][\\w.-]*$", text)) && length(text) <= 200 && !can(regex("__[0-9a-f]{16}$", text))
      ? text
      : "${replace(substr(text, 0, 100), "/\\W/", "_")}__${substr(sha256(text), 0, 16)}"
    )
  }

  # The keys of each pool's instances.
  pools = {
    for name, members in merge({ for name in local.pool_names : name => [] }, local.members) : local.safe[name] => members
  }

  header = "# Written by Terraform from the service catalog. Edits are overwritten.\n"
}
