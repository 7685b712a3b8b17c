# One resource of the AWS provider, which holds the number of instances.
resource "aws_ssm_parameter" "members" {
  name  = "members"
  type  = "String"
  value = length(var.services)
}
