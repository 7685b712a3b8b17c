# Keeps `local.content` in the file at `path`. The modules that write a file link to this one.

terraform {
  required_version = ">= 1.4"
}

variable "path" {
  description = "The file to write. A relative path starts where Terraform runs."
  type        = string

  validation {
    condition     = can(regex("[^/]$", var.path))
    error_message = "The path must name a file."
  }
}

variable "file_mode" {
  description = "The file's permissions, in octal."
  type        = string
  default     = "0644"

  validation {
    condition     = can(regex("^0?[0-7]{3}$", var.file_mode))
    error_message = "The mode must be octal, in quotes, such as \"0640\"."
  }
}

variable "check_command" {
  description = "A shell command that must accept the file $CANDIDATE before it replaces the live one."
  type        = string
  default     = ""
}

variable "reload_command" {
  description = "A shell command to run once $FILE is live."
  type        = string
  default     = ""
}

locals {
  path = pathexpand(var.path)

  # HOST:PORT of each instance that has both.
  endpoints = {
    for key, one in local.instances :
    key => one.kind == "ipv6" ? "[${one.host}]:${one.port}" : "${one.host}:${one.port}"
    if one.kind != "unusable" && one.port != 0
  }
  skipped = [for key, one in local.instances : key if one.kind == "unusable" || one.port == 0]

  # While the file is right, the stamp of its last write keeps the plan empty. If it is missing or
  # was edited, a new stamp makes Terraform write it again.
  stamp_path = "${dirname(local.path)}/.${basename(local.path)}.stamp"
  stamp      = try(filesha256(local.path) == sha256(local.content) ? file(local.stamp_path) : timestamp(), timestamp())

  # Linux limits one variable to 128 KiB, and all of them to about 2 MiB.
  packed    = base64gzip(local.content)
  part_size = 100000
  parts = {
    for index, start in range(0, length(local.packed), local.part_size) :
    "TFSYNC_PART_${index}" => substr(local.packed, start, local.part_size)
  }
}

resource "terraform_data" "file" {
  # The plan shows the instances, because Terraform's diff of a long text takes quadratic memory.
  triggers_replace = {
    path      = local.path
    mode      = var.file_mode
    sha256    = sha256(local.content)
    stamp     = local.stamp
    commands  = sha256(jsonencode([var.check_command, var.reload_command]))
    instances = merge(local.endpoints, { for key in local.skipped : key => "left out: no usable address and port" })
  }

  # A failure taints the resource, so the next run does it all again.
  provisioner "local-exec" {
    interpreter = ["/bin/sh"]
    command     = "${path.module}/write.sh"
    environment = merge(local.parts, {
      FILE              = local.path
      TFSYNC_MODE       = var.file_mode
      TFSYNC_PARTS      = length(local.parts)
      TFSYNC_CHECK      = var.check_command
      TFSYNC_RELOAD     = var.reload_command
      TFSYNC_STAMP      = local.stamp
      TFSYNC_STAMP_FILE = local.stamp_path
    })
  }
}

output "skipped" {
  description = "The keys of the instances that have no usable address and port."
  value       = local.skipped
}
