variable "services" {
  type = map(object({ port = number }))
}

locals {
  generation = one(values(var.services)).port
  member     = basename(dirname(path.cwd))
}

# Notes its start, each step while it is told to linger, and its end.
resource "terraform_data" "push" {
  triggers_replace = local.generation

  provisioner "local-exec" {
    working_dir = "${path.cwd}/../../device"
    command     = <<-END
      note() { echo "${terraform.workspace} ${local.member} ${local.generation} $$ $1" >>journal; }
      note start
      while [ -e "linger-${terraform.workspace}-${local.member}" ]; do note step; sleep 0.1; done
      sleep 0.2
      note end
    END
  }
}
