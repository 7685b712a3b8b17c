# Registers each instance with an existing target group of the type `ip`.

terraform {
  required_version = ">= 1.4"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 5.0"
    }
  }
}

variable "target_group_arn" {
  description = "The target group."
  type        = string
}

variable "ip_address_type" {
  description = "The target group's kind of address: ipv4 or ipv6."
  type        = string
  default     = "ipv4"

  validation {
    condition     = contains(["ipv4", "ipv6"], var.ip_address_type)
    error_message = "The type must be \"ipv4\" or \"ipv6\"."
  }
}

variable "availability_zone" {
  description = "Set to \"all\" for addresses outside the target group's VPC."
  type        = string
  default     = null
}

locals {
  usable = { for key, one in local.instances : key => one if one.kind == var.ip_address_type && one.port != 0 }

  # AWS knows a target by its address and port. Were the resources keyed by instance, removing one
  # would deregister a target that another instance still has.
  targets = { for one in local.usable : "${one.host}:${one.port}" => one... }
}

resource "aws_lb_target_group_attachment" "target" {
  for_each = local.targets

  target_group_arn  = var.target_group_arn
  target_id         = each.value[0].host
  port              = each.value[0].port
  availability_zone = var.availability_zone
}

output "skipped" {
  description = "The keys of the instances that have no port, or no address of the target group's kind."
  value       = [for key, one in local.instances : key if one.kind != var.ip_address_type || one.port == 0]
}
