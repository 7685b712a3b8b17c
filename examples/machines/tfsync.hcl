# Keeps two machines alive, and HAProxy in step with them. README.md has the steps.

consul {
  address = "127.0.0.1:8500"
}

driver "terraform" {
  version         = "~> 1.4"
  install_sources = ["conda", "releases"]

  # The default is Consul, and `consul agent -dev` forgets everything when it stops.
  backend "local" {}
}

buffer_period {
  min = "1s"
  max = "5s"
}

machine_set "web" {
  module   = "./machine"
  replicas = 2

  # An older machine is replaced: first its successor joins, then it goes.
  ttl = "5m"

  # A machine that has had no service for this long is retired, and not replaced.
  empty_ttl    = "20s"
  min_replicas = 1

  # A machine whose node has been missing for this long is replaced.
  join_timeout = "1m"

  arguments = {
    join = "127.0.0.1:8301"

    # Terraform runs in sync-tasks/machines.d/ID, so the path starts there.
    directory = "../../../out/agents"
  }
}

task {
  name        = "load-balancer"
  description = "Lists the healthy machines for HAProxy"
  module      = "builtin:haproxy"

  # Terraform runs in sync-tasks/load-balancer.
  arguments = {
    path = "../../out/backends.cfg"

    # HAProxy need not be running.
    reload_command = <<-SH
      pid=$(cat ../../out/haproxy.pid 2>/dev/null) || exit 0
      if grep -qsx haproxy "/proc/$pid/comm"; then kill -USR2 "$pid"; fi
    SH
  }

  # When all the machines go at once, they stay in the file for this long. The default is 10 minutes.
  removal {
    grace = "5s"
  }

  condition "services" {
    names = ["web"]
  }
}
