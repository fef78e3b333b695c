//! Runs rendered manifests as local processes: their own commands, arguments, variables, files and probes. Only
//! addresses and mount paths are changed, to loopback ports and temporary folders.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Port, Process, World, http_client, repository};

pub type Variables = BTreeMap<String, String>;

pub struct Manifests(pub Vec<Value>);

pub struct Pod {
    pub name: String,
    pub container: Value,
    pub variables: Variables,
    /// By the number in the manifest.
    ports: BTreeMap<u64, Port>,
    root: TempDir,
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not text"))
}

impl Manifests {
    pub async fn render(folder: &str) -> Self {
        let yaml = Process::run(
            Command::new("kubectl")
                .arg("kustomize")
                .arg(repository().join(folder)),
        )
        .await
        .success();
        Self(
            yaml.split("\n---\n")
                .map(|document| serde_saphyr::from_str(document).unwrap())
                .collect(),
        )
    }

    pub fn get(&self, kind: &str, name: &str) -> &Value {
        let found = self
            .0
            .iter()
            .find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
    }

    fn config_map(&self, reference: &Value) -> Variables {
        serde_json::from_value(self.get("ConfigMap", text(&reference["name"]))["data"].clone())
            .unwrap()
    }

    /// Every replica of every workload, named `<workload>-<ordinal>`.
    pub fn pods(&self, secrets: &BTreeMap<&str, Variables>) -> Vec<Pod> {
        let workloads = self
            .0
            .iter()
            .filter(|object| object["spec"]["template"].is_object());
        let replicas = workloads.flat_map(|workload| {
            let names = (0..workload["spec"]["replicas"].as_u64().unwrap_or(1))
                .map(|ordinal| format!("{}-{ordinal}", text(&workload["metadata"]["name"])));
            names.map(|name| self.pod(name, &workload["spec"]["template"]["spec"], secrets))
        });
        let mut pods: Vec<Pod> = replicas.collect();
        let addresses: Vec<(String, String)> =
            pods.iter().flat_map(|pod| self.addresses(pod)).collect();
        for value in pods.iter_mut().flat_map(|pod| pod.variables.values_mut()) {
            for (name, address) in addresses.iter() {
                *value = value.replace(name, address);
            }
        }
        pods
    }

    /// A StatefulSet's pods are known under its headless Service.
    fn addresses(&self, pod: &Pod) -> Vec<(String, String)> {
        let is_its_set = |set: &&Value| {
            set["kind"] == "StatefulSet"
                && pod
                    .name
                    .rsplit_once('-')
                    .is_some_and(|(of, _)| set["metadata"]["name"] == of)
        };
        let Some(set) = self.0.iter().find(is_its_set) else {
            return Vec::new();
        };
        let service =
            text(&self.get("Service", text(&set["spec"]["serviceName"]))["metadata"]["name"]);
        pod.ports
            .iter()
            .map(|(number, port)| (format!("{}.{service}:{number}", pod.name), port.to_string()))
            .collect()
    }

    fn pod(&self, name: String, spec: &Value, secrets: &BTreeMap<&str, Variables>) -> Pod {
        let container = spec["containers"][0].clone();
        let root = TempDir::new().unwrap();
        let mut variables = Variables::new();
        for source in items(&container["envFrom"]) {
            variables.extend(match source.get("configMapRef") {
                Some(reference) => self.config_map(reference),
                None => secrets[text(&source["secretRef"]["name"])].clone(),
            });
        }
        for variable in items(&container["env"]) {
            let value = match (
                variable["value"].as_str(),
                variable["valueFrom"].get("secretKeyRef"),
            ) {
                (Some(value), _) => variables.iter().fold(value.to_owned(), |value, (key, is)| {
                    value.replace(&format!("$({key})"), is)
                }),
                (None, Some(secret)) => {
                    secrets[text(&secret["name"])][text(&secret["key"])].clone()
                }
                (None, None) => {
                    assert_eq!(
                        variable["valueFrom"]["fieldRef"]["fieldPath"],
                        "metadata.name"
                    );
                    name.clone()
                }
            };
            variables.insert(text(&variable["name"]).to_owned(), value);
        }
        for mount in items(&container["volumeMounts"]) {
            let folder = root.path().join(&text(&mount["mountPath"])[1..]);
            fs::create_dir_all(&folder).unwrap();
            let volume = items(&spec["volumes"]).find(|volume| volume["name"] == mount["name"]);
            for (file, content) in volume
                .and_then(|it| Some(self.config_map(it.get("configMap")?)))
                .unwrap_or_default()
            {
                fs::write(folder.join(file), content).unwrap();
            }
        }
        let numbers =
            items(&container["ports"]).map(|port| port["containerPort"].as_u64().unwrap());
        let ports = numbers.map(|number| (number, Port::reserve())).collect();
        Pod {
            name,
            container,
            variables,
            ports,
            root,
        }
    }
}

impl Pod {
    pub fn start(&self) -> Process {
        let line = items(&self.container["command"]).chain(items(&self.container["args"]));
        Process::spawn(&mut self.exec(&line.map(text).collect::<Vec<_>>()))
    }

    /// As `kubectl exec` would run it.
    pub fn exec(&self, line: &[&str]) -> Command {
        let is_ours = line[0].starts_with("handoff");
        let mut command = Command::new(if is_ours {
            World::program(line[0])
        } else {
            line[0].into()
        });
        command.args(line[1..].iter().map(|argument| self.localise(argument)));
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        command.envs(
            self.variables
                .iter()
                .map(|(name, value)| (name, self.localise(value))),
        );
        command.current_dir(
            self.root
                .path()
                .join(&self.container["workingDir"].as_str().unwrap_or("/")[1..]),
        );
        command
    }

    /// Whether a probe, such as `livenessProbe`, passes now.
    pub async fn passes(&self, probe: &str) -> bool {
        self.get(probe, text(&self.container[probe]["httpGet"]["path"]))
            .await
            .is_some()
    }

    /// A page from the port that a probe uses.
    pub async fn get(&self, probe: &str, path: &str) -> Option<String> {
        let name = &self.container[probe]["httpGet"]["port"];
        let declared = items(&self.container["ports"])
            .find(|port| port["name"] == *name)
            .unwrap();
        let url = format!(
            "http://{}{path}",
            self.ports[&declared["containerPort"].as_u64().unwrap()]
        );
        http_client()
            .get(url)
            .send()
            .await
            .ok()?
            .error_for_status()
            .ok()?
            .text()
            .await
            .ok()
    }

    fn localise(&self, value: &str) -> String {
        let mut value = value.to_owned();
        for path in items(&self.container["volumeMounts"]).map(|mount| text(&mount["mountPath"])) {
            value = value.replace(path, &format!("{}{path}", self.root.path().display()));
        }
        for (number, port) in &self.ports {
            for host in ["0.0.0.0", "127.0.0.1"] {
                value = value.replace(&format!("{host}:{number}"), &port.to_string());
            }
        }
        let mut urls = value
            .split("://")
            .skip(1)
            .map(|rest| rest.rsplit('@').next().unwrap());
        let is_local =
            !value.contains("0.0.0.0") && urls.all(|host| host.starts_with("127.0.0.1:"));
        assert!(is_local, "{value} names an address that no pod declares");
        value
    }
}
