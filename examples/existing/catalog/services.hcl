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
