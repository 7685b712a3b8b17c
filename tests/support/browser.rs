//! Headless Chromium, driven over WebDriver. It can resolve no name, so it stays on loopback.

use serde_json::{Value, json};

use super::{Http, Process, World, tools, until, until_eq};

const FLAGS: &[&str] = &[
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1400,900",
];

pub struct Browser {
    http: Http,
    session: String,
    /// The browser is in its process group, and so ends with it.
    _driver: Process,
    _world: World,
}

impl Browser {
    pub const ENTER: &str = "\u{e007}";
    pub const DOWN: &str = "\u{e015}";

    pub fn open(world: &World, url: &str) -> Self {
        let [chromium, driver] = ["chromium", "chromedriver"].map(|program| {
            tools::on_path(program).unwrap_or_else(|| {
                panic!("this test needs `{program}` on PATH: install chromium and chromium-driver")
            })
        });
        let port = world.port("chromedriver");
        let mut command = world.command(driver);
        command.arg(format!("--port={port}")).env("TMPDIR", world.dir());
        let driver = world.spawn("chromedriver", &mut command);
        let http = Http::new(port);
        until("chromedriver answers", || http.get("/status").status == 200);

        let mut flags = FLAGS.to_vec();
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox");
        }
        let options = json!({ "acceptInsecureCerts": true, "goog:chromeOptions": { "binary": chromium, "args": flags } });
        let request = json!({ "capabilities": { "alwaysMatch": options } });
        let reply = http.call("POST", "/session", request).expect(200);
        let session = format!("/session/{}", reply["value"]["sessionId"].as_str().unwrap());
        let browser = Self { http, session, _driver: driver, _world: world.clone() };
        browser.post("/url", json!({ "url": url })).unwrap();
        browser
    }

    /// The value of a JavaScript expression in the page.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        let script = json!({ "script": format!("return {expression}"), "args": [] });
        self.post("/execute/sync", script).unwrap()
    }

    /// Waits until what `selector` finds is visible and has `text` in it.
    #[track_caller]
    pub fn expect(&self, selector: &str, text: &str) {
        let visible = format!(
            "[...document.querySelectorAll({selector:?})]\
             .filter(one => one.checkVisibility()).map(one => one.textContent).join(' ')"
        );
        until_eq(&format!("some of the text of {selector}"), text, || {
            let all = self.eval(&visible).as_str().unwrap().to_owned();
            if all.contains(text) { text.to_owned() } else { all }
        });
    }

    /// Clicks it, as soon as it is there.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        until_eq(&format!("a click on {selector}"), Ok(Value::Null), || {
            let found =
                self.post("/element", json!({ "using": "css selector", "value": selector }))?;
            let id = found.as_object().and_then(|found| found.values().next()?.as_str()).unwrap();
            self.post(&format!("/element/{id}/click"), json!({}))
        });
    }

    /// Waits until nothing that `selector` finds is visible.
    #[track_caller]
    pub fn expect_none(&self, selector: &str) {
        let visible = format!(
            "[...document.querySelectorAll({selector:?})].filter(one => one.checkVisibility()).map(one => one.outerHTML)"
        );
        until_eq(&format!("what {selector} finds"), json!([]), || self.eval(&visible));
    }

    /// Moves the pointer onto it, as soon as it is there.
    #[track_caller]
    pub fn point_at(&self, selector: &str) {
        until_eq(&format!("a move to {selector}"), Ok(Value::Null), || {
            let origin =
                self.post("/element", json!({ "using": "css selector", "value": selector }))?;
            self.use_pointer(json!([{ "type": "pointerMove", "origin": origin, "x": 0, "y": 0 }]))
        });
    }

    /// Clicks whatever is under the pointer now.
    #[track_caller]
    pub fn click_in_place(&self) {
        self.use_pointer(json!(
            ["pointerDown", "pointerUp"].map(|it| json!({ "type": it, "button": 0 }))
        ))
        .unwrap();
    }

    fn use_pointer(&self, actions: Value) -> Result<Value, String> {
        self.post(
            "/actions",
            json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": actions }] }),
        )
    }

    #[track_caller]
    pub fn resize(&self, width: u32, height: u32) {
        let params =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.post(
            "/goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params }),
        )
        .unwrap();
    }

    #[track_caller]
    pub fn reload(&self) {
        self.post("/refresh", json!({})).unwrap();
    }

    /// The elements that are wider than their room. A summary may be, since it opens.
    pub fn cut_off(&self) -> Value {
        self.eval(
            "[...document.querySelectorAll('html, body :not(summary, input)')]\
             .filter(it => it.clientWidth && it.scrollWidth > it.clientWidth + 1).map(it => it.cloneNode().outerHTML)",
        )
    }

    /// Presses these keys, wherever the focus is.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let strokes: Vec<Value> = keys.chars().flat_map(stroke).collect();
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes });
        self.post("/actions", json!({ "actions": [keyboard] })).unwrap();
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        let mut reply = self.http.call("POST", &format!("{}{path}", self.session), body);
        if reply.status == 200 { Ok(reply.json["value"].take()) } else { Err(reply.text) }
    }
}
