//! Headless Chromium, driven through the DevTools protocol on a pipe.

use std::{path::Path, process::Stdio};

use berth_tests::*;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
};

pub struct Browser {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    /// Exceptions, and errors in the console such as violations of the page's Content Security Policy.
    pub errors: Vec<Value>,
    /// The URL of each request.
    pub requests: Vec<String>,
}

/// Chromium's flags. With these it resolves no host name, and so reaches only URLs with the address 127.0.0.1.
const FLAGS: [&str; 9] = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

impl Browser {
    pub async fn start(program: &Path, profile: &Path) -> Self {
        // Chromium reads descriptor 3 and writes to 4.
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$@" 3<&0 4>&1 >/dev/null 2>&1"#, "sh"]).arg(program).args(FLAGS);
        command.arg(format!("--user-data-dir={}", profile.display())).env("HOME", profile);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let (input, output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let mut browser = Self { child, input, output, session: None, calls: 0, errors: vec![], requests: vec![] };
        let page = browser.call("Target.createTarget", json!({"url": "about:blank"})).await;
        let attached =
            browser.call("Target.attachToTarget", json!({"targetId": page["targetId"], "flatten": true})).await;
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({})).await;
        }
        let size = json!({"width": 1280, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        browser.call("Emulation.setDeviceMetricsOverride", size).await;
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true})).await;
        browser
    }

    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        self.input.write_all(format!("{call}\0").as_bytes()).await.unwrap();
        loop {
            let mut bytes = Vec::new();
            tokio::time::timeout(PATIENCE, self.output.read_until(0, &mut bytes)).await.unwrap().unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has ended");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            let params = &message["params"];
            match text(&message["method"]) {
                _ if message["id"] == self.calls => return message["result"].take(),
                "Runtime.exceptionThrown" => self.errors.push(message),
                "Log.entryAdded" if params["entry"]["level"] == "error" => self.errors.push(message),
                "Network.requestWillBeSent" => self.requests.push(text(&params["request"]["url"]).into()),
                _ => {}
            }
        }
    }

    pub async fn evaluate(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true})).await["result"]["value"]
            .take()
    }

    pub async fn until(&mut self, expression: &str) {
        until(expression, async || self.evaluate(expression).await == true).await;
    }

    /// Waits until an element's text has these words.
    pub async fn shows(&mut self, selector: &str, words: &str) {
        eventually(&format!("{selector} shows {words:?}"), async || {
            let shown = self.evaluate(&format!("document.querySelector({selector:?})?.textContent")).await;
            text(&shown).contains(words).then_some(()).ok_or(shown)
        })
        .await;
    }

    /// Clicks the middle of an element with the mouse.
    pub async fn click(&mut self, selector: &str) {
        let middle = format!(
            "(it => {{ it.scrollIntoView({{block: 'center'}}); const box = it.getBoundingClientRect(); \
             return [box.x + box.width / 2, box.y + box.height / 2] }})(document.querySelector({selector:?}))"
        );
        let at = self.evaluate(&middle).await;
        assert!(at.is_array(), "there is no {selector}");
        for event_type in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": event_type, "x": at[0], "y": at[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event).await;
        }
    }

    pub async fn press(&mut self, key: &str) {
        let (code, typed) = match key {
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            "ArrowDown" => (40, ""),
            _ => (0, key),
        };
        for event_type in ["keyDown", "keyUp"] {
            let event = json!({"type": event_type, "key": key, "windowsVirtualKeyCode": code, "text": typed});
            self.call("Input.dispatchKeyEvent", event).await;
        }
    }

    /// Saves a picture, if `BERTH_SCREENSHOTS` names a folder.
    pub async fn screenshot(&mut self, name: &str) {
        let Some(folder) = std::env::var_os("BERTH_SCREENSHOTS") else { return };
        let picture = self.call("Page.captureScreenshot", json!({})).await;
        let bytes = data_encoding::BASE64.decode(text(&picture["data"]).as_bytes()).unwrap();
        std::fs::write(Path::new(&folder).join(format!("{name}.png")), bytes).unwrap();
    }

    /// Chromium ends, with its helpers, when its pipe is closed.
    pub async fn close(self) {
        let Self { mut child, input, .. } = self;
        drop(input);
        let _ = tokio::time::timeout(PATIENCE, child.wait()).await;
    }
}
