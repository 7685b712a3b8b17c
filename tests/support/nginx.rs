//! A real nginx, whose files are in the world's directory.

use std::net::TcpStream;

use super::{Process, World, tools, until};

impl World {
    /// `http` is the body of that block, and must listen on the port `nginx`.
    pub fn start_nginx(&self, http: &str) -> Process {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path nginx-{kind};"))
            .concat();
        // `user` keeps the workers of a root master able to read the directory, and is ignored for anyone else.
        let conf = format!(
            "daemon off; user root; pid nginx.pid; error_log stderr; events {{}}
            http {{ access_log off; {temporary} {http} }}"
        );
        let mut nginx = self.command(tools::NGINX.path());
        nginx
            .args(["-e", "stderr", "-p"])
            .arg(self.dir())
            .arg("-c")
            .arg(self.write("nginx.conf", conf));
        let nginx = self.spawn("nginx", &mut nginx);
        until("nginx listens", || TcpStream::connect(("127.0.0.1", self.port("nginx"))).is_ok());
        nginx
    }
}
