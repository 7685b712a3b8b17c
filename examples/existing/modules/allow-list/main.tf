# An ordinary module. terraform_data stands in for a firewall's rules.

variable "from" {
  type = string
}

variable "destinations" {
  type = list(string)
}

resource "terraform_data" "rule" {
  for_each = toset(var.destinations)

  input = "allow ${var.from} to ${each.key}"
}
