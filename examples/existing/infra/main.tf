# A team's root module. terraform_data stands in for a load balancer and its members.

variable "env" {
  type    = string
  default = "dev"
}

variable "members" {
  type = set(string)
}

resource "terraform_data" "balancer" {
  input = "web-${var.env}"
}

resource "terraform_data" "member" {
  for_each = var.members

  input = { balancer = terraform_data.balancer.id, target = each.key }
}

output "name" {
  value = terraform_data.balancer.output
}
