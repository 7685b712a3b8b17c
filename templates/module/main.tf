# One resource for each instance, so that a plan shows which came and went.
# Replace terraform_data with what the instances should be registered in.

resource "terraform_data" "instance" {
  for_each = var.services

  input = {
    service = each.value.name
    address = each.value.address
    port    = each.value.port
  }
}

output "addresses" {
  description = "The addresses of each service."
  value       = { for one in var.services : one.name => one.address... }
}
