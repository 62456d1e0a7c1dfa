//! Runs the commands of `docs/tutorial.md` as they are written.

use std::os::unix::fs::symlink;
use std::process::Command;

use e2e::api::Verb;
use e2e::identity::Identity;
use e2e::prelude::*;
use e2e::tools::{HELM, KUBECTL};

use crate::install::with_flags_of;

const OURS: &str = "operator-reloader";

fn follow_the_tutorial(cluster: &Cluster) {
    let page = std::fs::read_to_string(e2e::repository().join("docs/tutorial.md")).unwrap();
    let blocks: Vec<&str> = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    // The node test builds the image. The simulated kubelet runs none, so the controller is started here.
    let [_build, install, run, opt_in, rotate, hold, lift, revoke, clean_up] = blocks[..] else { panic!("{blocks:?}") };
    let variables: Vec<&str> =
        page.lines().filter(|line| line.starts_with("IMAGE=") || line.starts_with("CERTS=")).collect();
    let tools = e2e::process::scratch();
    for (name, path) in [("kubectl", KUBECTL.path()), ("helm", HELM.path()), (OURS, e2e::controller::binary().into())] {
        symlink(path, tools.path().join(name)).unwrap();
    }
    let shell = |block: &str| {
        let mut bash = Command::new("bash");
        bash.env_clear().env("HOME", tools.path()).env("KUBECONFIG", cluster.kubeconfig());
        bash.env("PATH", format!("{}:/usr/bin:/bin", tools.path().display())).current_dir(e2e::repository());
        bash.args(["-euo", "pipefail", "-c", &format!("{}\n{block}", variables.join("\n"))]).run().ok()
    };
    let namespace = |name: &str| Namespace { cluster: cluster.clone(), name: name.into() };
    let (home, ns) = (namespace(OURS), namespace("tutorial"));
    let certificate = |name| std::fs::read_to_string(e2e::repository().join("tests/fixtures/certificates").join(name));

    shell(install);
    let mut launch = home.controller().cluster_wide().instance(OURS).identity(&Identity::new(&home, OURS));
    launch.state = home.clone();
    let _controller = with_flags_of(launch.without("--delay"), &home.get("Deployment", OURS)).start();
    shell("operator-reloader check");
    shell(run);
    let first = ns.running("prometheus-main", 3);

    let said = shell(opt_in);
    assert!(said.lines().any(|line| line.contains("Secret/nodes-tls") && line.contains(" tracked")), "{said}");
    first.assert_kept();

    let said = shell("operator-reloader scan -n operator-reloader");
    assert!(said.contains("1 fresh"), "{said}");

    let said = shell(rotate);
    assert_eq!(first.left(), 0);
    assert!(said.contains("Done") && said.contains("Secret/nodes-tls (keys"), "{said}");
    let second = first.replaced();
    second.assert_data("nodes-tls/tls.crt", &certificate("ecdsa.crt").unwrap());

    let said = shell(hold);
    assert!(said.contains("Held") && said.contains("expires"), "{said}");
    second.assert_kept();
    shell(lift);
    assert_eq!((second.left(), first.created_since()), (0, 6));
    let third = second.replaced();
    third.assert_data("nodes-tls/tls.crt", &certificate("ed25519.crt").unwrap());

    shell(revoke);
    assert!(third.left() == 0 && ns.find("ServiceAccount", "key-1").is_none());
    let review = json!({"spec": {"token": third.replaced().pods[0].data["api/token"]}});
    let review = ns.api().request(Verb::Create, "/apis/authentication.k8s.io/v1/tokenreviews", &review);
    assert_eq!(review["status"]["user"]["username"], "system:serviceaccount:tutorial:key-2");
    shell(clean_up);
}

#[test]
fn the_tutorial_works_with_the_stand_in() {
    let cluster = Cluster::start();
    cluster.operate(e2e::owners::prometheus_kind());
    follow_the_tutorial(&cluster);
}

#[test]
#[cfg_attr(not(e2e_prometheus_operator), ignore = "needs E2E_PROMETHEUS_OPERATOR and E2E_CRDS")]
fn the_tutorial_works_with_the_real_operator() {
    // `check` covers every namespace, so no other test may share this control plane.
    let cluster = Cluster::start();
    let _operator = e2e::real::start_prometheus_operator(&cluster);
    follow_the_tutorial(&cluster);
}
