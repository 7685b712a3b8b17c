# A machine is the file vms/vm-NONCE. Making one fails while the file `broken` exists, and waits
# while the file `gate` does; destroying one fails while `stuck` does.

variable "machine" {
  type = any
}

variable "machine_password" {
  type      = string
  sensitive = true
}

variable "containers" {
  type    = list(string)
  default = []
}

resource "terraform_data" "vm" {
  input = "vm-${var.machine.nonce}"

  provisioner "local-exec" {
    working_dir = "WORLD"
    command     = <<-SH
      [ ! -e broken ] || { echo "no capacity" >&2; exit 1; }
      printf %s "$INPUTS" >vms/${self.input}
      while [ -e gate ]; do sleep 0.05; done
    SH
    environment = {
      INPUTS = jsonencode(merge(var.machine, { password = nonsensitive(var.machine_password) }))
    }
  }

  provisioner "local-exec" {
    when        = destroy
    working_dir = "WORLD"
    command     = "[ ! -e stuck ] && rm -f vms/${self.input} && echo ${self.input} >>destroyed"
  }
}

output "instance_id" {
  value = terraform_data.vm.output
}

output "hardware" {
  value = var.machine.constraints
}

output "supported_containers" {
  value = var.containers
}
