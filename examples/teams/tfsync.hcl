# Puts each service that has the tag `public` behind HAProxy, with a task of its own. See README.md.

driver "terraform" {
  version         = "~> 1.4"
  install_sources = ["conda", "releases"]
}

buffer_period {
  min = "1s"
  max = "5s"
}

task {
  name     = "pool"
  module   = "builtin:haproxy"
  for_each = "service"

  # Terraform runs in sync-tasks/pool-SERVICE, so the paths start there.
  arguments = {
    path           = "../../out/pools/${each.name}.cfg"
    check_command  = "haproxy -c -f ../../haproxy.cfg -f \"$CANDIDATE\""
    reload_command = "kill -USR2 $(cat ../../out/haproxy.pid)"
  }

  condition "services" {
    regexp = ".*"
    filter = "public in Service.Tags"
  }

  removal {
    destroy_after = "1m"
  }
}
