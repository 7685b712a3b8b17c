# One machine: a Consul agent on a loopback address of its own. agent.sh stands in for a hypervisor.

terraform {
  required_version = ">= 1.4"
}

variable "machine" {
  description = "From tfsync: who this machine is, and where it can reach the API"
  type = object({
    id            = string
    nonce         = string
    api_addresses = list(string)
  })
}

variable "machine_password" {
  description = "From tfsync: lets this machine report its own status, and nothing else"
  type        = string
  sensitive   = true
}

variable "join" {
  description = "The gossip address of a Consul server"
  type        = string
}

variable "directory" {
  description = "Where the agents keep their files"
  type        = string
}

locals {
  # tfsync records the nonce before the first run. So if that run is cut short, the next one
  # comes to the same name, and adopts the agent that it finds there.
  instance_id = "agent-${var.machine.nonce}"

  # All of 127.0.0.0/8 is loopback, and this leaves 127.0.0.0/16 to others.
  octets  = [for at in [0, 2, 4] : parseint(substr(var.machine.nonce, at, 2), 16) % 254 + 1]
  address = join(".", concat([127], local.octets))

  config = {
    node_name            = var.machine.id
    bind_addr            = local.address
    client_addr          = local.address
    retry_join           = [var.join]
    retry_interval       = "1s"
    ports                = { dns = -1 }
    disable_update_check = true

    # By this tfsync knows that the node is this machine.
    node_meta = { provider_id = local.instance_id }

    # The agent's own API does for a web server.
    http_config = { response_headers = { X-Machine = var.machine.id } }
    service = {
      name  = "web"
      port  = 8500
      check = { tcp = "${local.address}:8500", interval = "1s" }
    }
  }
}

# Terraform skips the destroy provisioner of a resource whose creation failed. This one cannot
# fail, so even an agent that started badly is stopped.
resource "terraform_data" "instance" {
  input = abspath("${var.directory}/${local.instance_id}")

  provisioner "local-exec" {
    when        = destroy
    interpreter = ["sh", "${path.module}/agent.sh", "stop"]
    command     = self.input
  }
}

resource "terraform_data" "boot" {
  provisioner "local-exec" {
    interpreter = ["sh", "${path.module}/agent.sh", "start"]
    command     = terraform_data.instance.output

    environment = {
      CONFIG     = jsonencode(local.config)
      ADDRESS    = local.address
      STATUS_URL = "${var.machine.api_addresses[0]}/v1/machines/${var.machine.id}/status"
      # Terraform would otherwise hide all that the script says. It never prints this.
      PASSWORD = nonsensitive(var.machine_password)
    }
  }
}

output "instance_id" {
  value = local.instance_id
}

output "hardware" {
  value = { address = local.address }
}
