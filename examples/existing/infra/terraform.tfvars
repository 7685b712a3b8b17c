env     = "prod"
members = ["192.0.2.11:8080"]
