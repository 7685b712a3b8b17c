# One HAProxy backend for each service.

variable "backend_options" {
  description = "Lines for each backend."
  type        = list(string)
  default     = ["balance roundrobin"]
}

variable "server_options" {
  description = "Text for the end of each server line."
  type        = string
  default     = "check"
}

locals {
  # HAProxy's weights end at 256. A backend with a larger one is scaled as a whole, to keep the shares.
  scales = {
    for id, members in local.members : id => 256 / max(256, [for key in members : coalesce(local.weights[key], 0)]...)
  }

  # Only a weight of 0 may become 0, which takes no traffic.
  weight_options = {
    for key, _ in local.endpoints : key => local.weights[key] == null ? "" : format("weight %d", max(
      min(1, local.weights[key]),
      floor(local.weights[key] * local.scales[jsonencode(local.service_of[key])] + 0.5),
    ))
  }

  # `init-addr` lets HAProxy start although one host name does not resolve.
  servers = {
    for key, endpoint in local.endpoints : key => join(" ", compact([
      "server", local.safe[key], endpoint,
      local.instances[key].kind == "name" ? "init-addr last,libc,none" : "",
      local.weight_options[key],
      var.server_options,
    ]))
  }

  content = join("\n", concat([local.header], [
    for name, members in local.pools : join("", concat(
      ["backend ${name}\n"],
      [for line in var.backend_options : "    ${line}\n"],
      [for key in members : "    ${local.servers[key]}\n"],
    ))
  ]))
}
