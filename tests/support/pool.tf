# A pool whose members are the files device/WORKSPACE/ID. Each creation adds a line to
# device/WORKSPACE.created. While the file `hang` exists, an apply waits after its creations.

locals {
  # The slices of a task fill one device.
  device = "WORLD/device/${split("-slice-", terraform.workspace)[0]}"
}

resource "local_file" "member" {
  for_each = var.is_on ? var.services : {}
  filename = "${local.device}/${each.value.id}"
  content  = var.note

  provisioner "local-exec" {
    command = "echo ${each.value.id} >>${local.device}.created"
  }
}

resource "terraform_data" "last" {
  count            = var.hangs ? 1 : 0
  depends_on       = [local_file.member]
  triggers_replace = keys(var.services)

  provisioner "local-exec" {
    working_dir = "WORLD"
    command     = "while [ -e hang ]; do : >hanging; sleep 0.05; done"
  }
}
