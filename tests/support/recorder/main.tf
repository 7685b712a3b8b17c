variable "services" {
  type = map(object({
    id                    = string
    name                  = string
    kind                  = string
    address               = string
    port                  = number
    meta                  = map(string)
    tags                  = list(string)
    namespace             = string
    status                = string
    node                  = string
    node_id               = string
    node_address          = string
    node_datacenter       = string
    node_tagged_addresses = map(string)
    node_meta             = map(string)
    cts_user_defined_meta = map(string)
  }))
}

variable "consul_kv" {
  type    = map(string)
  default = {}
}

variable "catalog_services" {
  type    = map(list(string))
  default = {}
}

locals {
  dir = "${local.records}/${terraform.workspace}"
  seen = jsonencode({
    services         = var.services
    consul_kv        = var.consul_kv
    catalog_services = var.catalog_services
  })
  digest = sha1(local.seen)

  # Linux allows an environment variable 128 KiB, so a large input travels in parts.
  parts = [for lines in chunklist(regexall(".{1,100}", base64encode(local.seen)), 1000) : join("", lines)]
}

# An input of ordinary size has none of these, so its plan holds one resource.
resource "terraform_data" "overflow" {
  count            = length(local.parts) - 1
  triggers_replace = local.digest

  provisioner "local-exec" {
    command = "mkdir -p \"$DIR\" && printf %s \"$PART\" >\"$DIR/part-${count.index + 1}\""
    environment = {
      DIR  = local.dir
      PART = local.parts[count.index + 1]
    }
  }
}

resource "terraform_data" "record" {
  depends_on       = [terraform_data.overflow]
  triggers_replace = local.digest

  provisioner "local-exec" {
    interpreter = ["/bin/sh"]
    command     = "${path.module}/record.sh"
    environment = {
      DIR      = local.dir
      PART     = local.parts[0]
      OVERFLOW = length(local.parts) - 1
    }
  }
}
