# The least that a real module does: one resource of one provider, which lists the instances.
resource "local_file" "members" {
  filename = "${path.cwd}/members.txt"
  content  = join("", [for one in var.services : "${one.id} ${one.address}:${one.port}\n"])
}
