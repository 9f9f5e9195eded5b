# BASE_URL=http://127.0.0.1:8080/v1 MODEL=local workerd serve workerd.capnp
using Workerd = import "/workerd/workerd.capnp";

const config :Workerd.Config = (
  services = [
    (name = "assistant", worker = (
      modules = [
        (name = "worker.js", esModule = embed "worker.js"),
        (name = "pkg/assistant.js", esModule = embed "pkg/assistant.js"),
        (name = "pkg/assistant_bg.wasm", wasm = embed "pkg/assistant_bg.wasm"),
      ],
      compatibilityDate = "2026-11-01",
      compatibilityFlags = ["enable_request_signal"],
      bindings = [
        (name = "BASE_URL", fromEnvironment = "BASE_URL"),
        (name = "MODEL", fromEnvironment = "MODEL"),
      ],
    )),
    # The worker can reach this machine alone. Add "public" for a provider.
    (name = "internet", network = (allow = ["local"], tlsOptions = (trustBrowserCas = true))),
  ],
  sockets = [(name = "http", address = "127.0.0.1:8787", http = (), service = "assistant")],
);
