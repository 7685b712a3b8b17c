# Writes one HAProxy backend for each service. It needs no provider, so nothing is downloaded.

variable "services" {
  description = "The healthy instances, from tfsync. A module declares only the attributes that it uses."
  type = map(object({
    id      = string
    name    = string
    address = string
    port    = number
  }))
}

variable "path" {
  description = "The file to write."
  type        = string
}

locals {
  # Catalog text must not become HAProxy syntax.
  unsafe = "/[^A-Za-z0-9_.:-]/"

  servers = {
    for key, instance in var.services :
    replace(instance.name, local.unsafe, "_") => format(
      "    server %s %s:%d check\n",
      replace(key, local.unsafe, "_"),
      replace(instance.address, local.unsafe, "_"),
      instance.port,
    )...
  }
  backends = join("", [
    for name, lines in local.servers : "\nbackend ${name}\n    balance roundrobin\n${join("", lines)}"
  ])

  # A file that is right keeps its header, so the plan is empty. One that is missing or was edited
  # gets a new header, which makes Terraform write it again.
  on_disk = try(regex("(?s)^(?P<header>#[^\n]*\n)(?P<backends>.*)$", file(var.path)), null)
  header = (
    try(local.on_disk.backends == local.backends, false)
    ? local.on_disk.header
    : "# Written by tfsync at ${timestamp()}. Edit the catalog, not this file.\n"
  )
}

resource "terraform_data" "backends" {
  triggers_replace = {
    path     = var.path
    header   = local.header
    backends = local.backends
  }

  # The text goes through the environment, so the shell never reads it as a command.
  provisioner "local-exec" {
    command = <<-SH
      set -e
      mkdir -p "$(dirname "$FILE")"
      printf %s "$TEXT" >"$FILE.new"
      mv "$FILE.new" "$FILE"
    SH
    environment = {
      FILE = var.path
      TEXT = "${local.header}${local.backends}"
    }
  }
}
