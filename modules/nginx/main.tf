# One nginx upstream for each service.

variable "upstream_options" {
  description = "Directives for each upstream, without their semicolons."
  type        = list(string)
  default     = []
}

variable "server_options" {
  description = "Parameters for each server."
  type        = string
  default     = ""
}

locals {
  # nginx refuses a weight of 0.
  weight_options = {
    for key, weight in local.weights : key => weight == null ? "" : weight == 0 ? " down" : " weight=${weight}"
  }

  # nginx would take a host named `unix` for a socket.
  servers = {
    for key, endpoint in local.endpoints :
    key => trimspace("server ${replace(endpoint, "/^unix:/", "unix.:")}${local.weight_options[key]} ${var.server_options}")
  }

  content = join("\n", concat([local.header], [
    for name, members in local.pools : join("", concat(
      ["upstream ${name} {\n"],
      [for line in var.upstream_options : "    ${line};\n"],
      [for key in members : "    ${local.servers[key]};\n"],
      # nginx refuses an upstream with no server. It never connects to one that is down.
      length(members) == 0 ? ["    server 127.0.0.1:1 down;\n"] : [],
      ["}\n"],
    ))
  ]))
}
