# Keeps out/backends.cfg, a list of HAProxy backends, in step with the services in catalog/.
#
#   tfsync run      applies once
#   tfsync start    keeps going: edit catalog/services.hcl and watch
#   tfsync inspect  shows what would change

catalog "file" {
  path = "catalog"
}

# Uses a Terraform that is already here, or installs one. terraform_data came with 1.4.
driver "terraform" {
  version         = "~> 1.4"
  install_sources = ["conda", "releases"]
}

# Runs after one quiet second, and at most five seconds after a change.
buffer_period {
  min = "1s"
  max = "5s"
}

task {
  name        = "load-balancer"
  description = "Lists the healthy instances of each service for HAProxy"
  module      = "./module"

  # Terraform runs in sync-tasks/load-balancer, so the path starts there.
  arguments = { path = "../../out/backends.cfg" }

  condition "services" {
    names = ["web", "api"]
  }
}
