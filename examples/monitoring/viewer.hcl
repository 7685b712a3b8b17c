# Add this to the daemon's configuration, and make the token with:
#   (umask 077; openssl rand -hex 32 >prometheus.token)

token "prometheus" {
  file = "prometheus.token"
  role = "viewer"
}
