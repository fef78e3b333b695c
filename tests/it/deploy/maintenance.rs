//! Every command of docs/maintenance.md, in a folder that stands for `/`.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::{Nats, Process, Reply, World, eventually, has_program, repository};

const FILE: &str = "journal: {shards: 2}
sources: {accounts: {topic: /data/AccountChangeEvent, start: earliest}}
routes: {erp: {from: [accounts], to: {http: {url: '${ERP_URL}'}}}}
";
/// What needs root does nothing, or does without.
const UNPRIVILEGED: &str = r#"useradd() { :; }
runuser() { shift 3; "$@"; }
install() { command install "${@/#handoff-group/$(id -gn)}"; }
"#;

struct Machine {
    world: World,
    /// The page's blocks of commands that have not been run.
    blocks: std::vec::IntoIter<String>,
    /// Shells that have ended. The service lives as long as the one that started it.
    shells: Vec<Process>,
    functions: String,
}

impl Machine {
    async fn new() -> Self {
        let world = World::new("").await;
        let root = world.dir.path().display().to_string();
        let rooted = |path: &str| {
            let text = fs::read_to_string(repository().join(path)).unwrap();
            let folders = ["/etc/", "/var/", "/usr/local/"];
            folders
                .iter()
                .fold(text, |text, it| text.replace(it, &format!("{root}{it}")))
        };
        world.configure(&format!("{FILE}nats: {{data_dir: {root}/var/lib/handoff}}"));
        world.write(
            "handoff.env",
            &format!("ERP_URL={}\n", world.receiver.url()),
        );
        world.write("handoff.service", &rooted("systemd/handoff.service"));
        let page = rooted("docs/maintenance.md").replace("-g handoff", "-g handoff-group");
        let blocks = page.split("```sh\n").skip(1);
        let blocks = Vec::from_iter(blocks.map(|it| it.split("```").next().unwrap().to_owned()));
        let systemctl = repository().join("tests/it/deploy/systemctl.sh");
        let functions = format!(
            "{UNPRIVILEGED}systemctl() {{ '{}' \"$@\"; }}\n",
            systemctl.display()
        );
        let mut machine = Self {
            world,
            blocks: blocks.into_iter(),
            shells: Vec::new(),
            functions,
        };
        machine.run(&format!(
            "mkdir -p etc/systemd/system var/backups usr/local/bin; ln -s '{}' handoff; cp -P handoff usr/local/bin",
            World::program("handoff").display()
        )).await;
        machine
    }

    async fn run(&mut self, script: &str) -> String {
        let (dir, mut shell) = (self.world.dir.path(), Command::new("bash"));
        shell
            .args(["-euc", &format!("{}{script}", self.functions)])
            .current_dir(dir);
        shell
            .env("ROOT", dir)
            .env("HOME", dir)
            .env("NATS_URL", self.world.nats.url());
        let mut shell = Process::spawn(&mut shell);
        assert!(shell.exited().await.success(), "{script}{}", shell.stdout());
        let printed = shell.stdout();
        self.shells.push(shell);
        printed
    }

    async fn run_next_block(&mut self) -> String {
        let block = self.blocks.next().unwrap();
        let defined = block.lines().filter(|line| line.contains("() {"));
        self.functions.extend(defined.flat_map(|line| [line, "\n"]));
        self.run(&block).await
    }

    /// Changes a record, and checks all the names that the target has had by then.
    async fn sees(&self, id: &str, name: &str, names: &[&str]) {
        self.world.sim.update(id, json!({"Name": name})).unwrap();
        self.has_seen(names).await;
    }

    async fn has_seen(&self, names: &[&str]) {
        let accepted = self.world.receiver.wait_for(names.len()).await;
        assert_eq!(
            Vec::from_iter(accepted.iter().map(|it| &it["fields"]["Name"])),
            names
        );
    }
}

#[tokio::test]
async fn the_service_is_installed_backed_up_restored_and_upgraded() {
    if !has_program("nats") || !has_program("systemd-analyze") {
        return;
    }
    let mut machine = Machine::new().await;
    let id = machine
        .world
        .sim
        .create("Account", json!({"Name": "a"}))
        .unwrap();
    machine.run_next_block().await;
    machine
        .run("systemd-analyze verify --recursive-errors=no etc/systemd/system/handoff.service")
        .await;
    machine.has_seen(&["a"]).await;
    assert!(machine.run_next_block().await.contains("erp"));
    let log = machine.world.dir.path().join("log");
    eventually("the reload", async || {
        fs::read_to_string(&log).unwrap().contains("reload")
    })
    .await;

    machine.run_next_block().await;
    machine.sees(&id, "b", &["a", "b"]).await;
    machine.run_next_block().await;
    machine.sees(&id, "c", &["a", "b", "b", "c"]).await;

    let own_server = [
        machine.blocks.next().unwrap(),
        machine.blocks.next().unwrap(),
    ];
    machine.run_next_block().await;
    machine.sees(&id, "d", &["a", "b", "b", "c", "d"]).await;
    assert_eq!(
        machine
            .run("hoff losses list --json; systemctl stop handoff")
            .await
            .trim(),
        "[]"
    );
    assert_eq!(machine.blocks.len(), 0);
    an_own_server_is_restored(machine, &own_server).await;
}

async fn an_own_server_is_restored(mut machine: Machine, [back_up, restore]: &[String; 2]) {
    let file = FILE.replace("'${ERP_URL}'", "$RECEIVER");
    machine.world = World::new(&file).await;
    let world = &machine.world;
    world
        .receiver
        .respond(|it| Reply::status(if it.body.contains("Bad") { 422 } else { 200 }));
    let id = world.sim.create("Account", json!({"Name": "a"})).unwrap();
    let mut handoff = world.run();
    machine.has_seen(&["a"]).await;
    world.sim.update(&id, json!({"Name": "Bad"})).unwrap();
    world.problem("cases").await;
    handoff.terminate().await;
    machine.run(back_up).await;

    machine.world.nats = Nats::start().await;
    machine.world.configure(&file);
    machine.run(restore).await;
    let world = &machine.world;
    world.receiver.respond(|_| Reply::ok());
    let handoff = world.run();
    handoff.owning("2 of 2").await;
    world
        .handoff(&["hospital", "retry", "--all", "--yes"])
        .await
        .success();
    machine.sees(&id, "b", &["a", "Bad", "b"]).await;
    assert_eq!(world.losses().await.len(), 0);
}
