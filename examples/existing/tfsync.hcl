# Drives a module and a root module that know nothing of tfsync.
#
#   terraform -chdir=infra apply   builds the root, as its team always has
#   tfsync inspect                 shows that only the second member is missing
#   tfsync run                     adds it, and applies the module

catalog "file" {
  path = "catalog"
}

driver "terraform" {
  version         = "~> 1.4"
  install_sources = ["conda", "releases"]
}

# The root keeps its own state, its terraform.tfvars and its outputs.
task {
  name = "load-balancer"
  root = "./infra"

  inputs = {
    members = "[for s in services : format(\"%s:%d\", s.address, s.port)]"
  }

  condition "services" {
    names = ["web"]
  }
}

# The module takes a list of address ranges, and the root's output.
task {
  name       = "firewall"
  module     = "./modules/allow-list"
  depends_on = ["load-balancer"]

  inputs = {
    from         = "outputs.load-balancer.name"
    destinations = "[for s in services : \"${s.address}/32\"]"
  }

  condition "services" {
    names = ["web"]
  }

  module_input "outputs" {}
}
