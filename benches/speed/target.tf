# A resource for each instance, on a device that speaks Consul's KV API.
variable "services" {}

resource "consul_keys" "member" {
  for_each   = var.services
  datacenter = "dc1"

  key {
    path   = "device/${basename(dirname(path.cwd))}/${each.key}"
    value  = "${each.value.address}:${each.value.port}"
    delete = true
  }
}
