# Service definitions, as Consul reads them. Add an instance, or change a status.

service {
  name    = "web"
  id      = "web-1"
  address = "192.0.2.11"
  port    = 8080
}

service {
  name    = "web"
  id      = "web-2"
  address = "192.0.2.12"
  port    = 8080
}

# Left out of the backends until its status is "passing".
service {
  name    = "web"
  id      = "web-3"
  address = "192.0.2.13"
  port    = 8080
  status  = "critical"
}

service {
  name    = "api"
  id      = "api-1"
  address = "192.0.2.21"
  port    = 9000
}
