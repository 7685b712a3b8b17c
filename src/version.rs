//! Version constraints, read as Terraform reads them.

#[derive(Clone, Debug, PartialEq)]
pub struct VersionRule(String);

impl std::str::FromStr for VersionRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}
