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
  # `init-addr` lets HAProxy start although one host name does not resolve.
  servers = {
    for key, endpoint in local.endpoints : key => join(" ", compact([
      "server", local.safe[key], endpoint,
      local.instances[key].kind == "name" ? "init-addr last,libc,none" : "",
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
