"""Getting into hosts with the real ssh, in each way that a project can be set up."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from onepod.base import metadata
from onepod.emulator import control
from onepod.model.errors import AccessError, CloudError, LinkError
from onepod.providers.google import oslogin
from onepod.providers.google.keys import with_keys
from tests.support.emulator import Key
from tests.support.programs import eventually


@pytest.fixture
def mine(tmp_path):
    return Key(tmp_path / "mine")


@pytest.fixture
def pods(tmp_path):
    return Key(tmp_path / "pods")


@pytest.fixture
def enter(either, mine, pods):
    either.configure(key_delay=0)
    return lambda info: either.provider.access(info, mine.public, pods.public).logins


# Assumes: A line `USER:KEY` in the node's `ssh-keys` makes the user and lets the key in, after a
# delay. Source: gcloud's `tpu_vm/ssh.py`; guest agent's `non_windows_accounts.go`.
def test_metadata_lets_both_keys_into_every_slice_and_no_other_pod(either, enter, mine, pods):
    logins = enter(either.create(type=either.slice, slices=1 if either.name == "gce" else 2))
    assert all(key.opens(login) for key in (mine, pods) for login in logins)
    assert not mine.opens(logins[0]._replace(user="stranger"))
    [other] = either.provider.access(either.create("other"), mine.public, "").logins
    assert not pods.opens(other)


def test_who_joins_a_pod_logs_in_as_its_maker(either, enter, tmp_path, monkeypatch):
    monkeypatch.setenv("LOGNAME", "maker")
    enter(info := either.create())
    monkeypatch.setenv("LOGNAME", "joiner")
    theirs = Key(tmp_path / "theirs")
    [login] = either.provider.access(info, theirs.public, "").logins
    assert login.user == "maker"
    assert theirs.opens(login)


def test_a_key_is_refused_until_it_arrives(either, enter, mine):
    either.configure(key_delay=3600)
    assert not mine.opens(enter(either.create())[0])


def test_keys_that_are_there_need_no_update(either, enter):
    info = either.create()
    logins = enter(info)
    either.configure(denied=["tpu.nodes.update", "compute.instances.setMetadata"])
    assert enter(info) == logins


def test_people_who_add_keys_at_once_all_get_in(either, tmp_path):
    either.configure(update_seconds=0.1)
    info, keys = either.create(), [Key(tmp_path / f"key{n}") for n in range(3)]

    def enter(key):  # asks again while refused, as connecting does: a write can undo another
        eventually(lambda: key.opens(either.provider.access(info, key.public, "").logins[0]))

    with ThreadPoolExecutor() as pool:
        list(pool.map(enter, keys))


def test_an_expiring_copy_of_a_key_does_not_count():
    theirs = 'me:ssh-ed25519 AAAA google-ssh {"expireOn":"2020-01-01T00:00:00+0000"}'
    assert with_keys(theirs, "me", ["ssh-ed25519 AAAA"]) == f"{theirs}\nme:ssh-ed25519 AAAA onepod"


# Assumes: Importing a key makes the POSIX account, and the primary account is the user. Source:
# gcloud's `util/ssh/ssh.py`; protos.
def test_os_login_takes_the_users_key_and_never_the_pods(either, enter, mine, pods):
    either.configure(os_login=True, denied=["tpu.nodes.update", "compute.instances.setMetadata"])
    [login] = enter(either.create())
    assert mine.output(login, "echo $USER") == login.user == "user_example_com"
    assert not pods.opens(login)
    mine.output(login, f"echo {pods.public} >> .ssh/authorized_keys")
    assert pods.opens(login)


# Assumes: Under OS Login, metadata keys stop working and `~/.ssh/authorized_keys` still works: the
# guest agent keeps lines that it did not write, and only adds an `AuthorizedKeysCommand`. Source:
# guest agent's `oslogin.go`. See also os_login_takes_the_users_key.
def test_os_login_shuts_metadata_keys_out(either, enter, mine):
    [login] = enter(either.create())
    either.configure(os_login=True)
    assert not mine.opens(login)


@pytest.mark.parametrize("key", ["enable-oslogin-2fa", "enable-oslogin-certificates"])
def test_a_second_factor_is_refused_by_name(either, enter, key):
    either.configure(os_login=True, project_metadata={key: "true"})
    with pytest.raises(AccessError, match=key):
        enter(either.create())


# Assumes: `enable-oslogin` is a Go boolean (`1`, `t`, `true`; not `yes`), and a node's valid value
# wins over the project's. Source: guest agent's metadata reader and `oslogin.go`. See also
# a_nodes_switch_wins.
@pytest.mark.parametrize(("value", "is_on"), [("1", True), ("t", True), ("yes", False)])
def test_the_os_login_switch_is_read_as_hosts_read_it(either, enter, mine, value, is_on):
    either.configure(project_metadata={"enable-oslogin": value})
    [login] = enter(either.create())
    assert (login.user == "user_example_com") == is_on
    assert mine.opens(login)


def test_a_nodes_switch_wins_only_if_hosts_understand_it():
    project = {"a": "TRUE", "b": "TRUE", "c": "FALSE"}
    assert oslogin.switches(project, {"a": "false", "b": "no", "c": "true"}) == {"b", "c"}


# Assumes: Two-step verification spares service accounts. Source: guest agent's `oslogin.go`.
def test_a_service_account_needs_no_second_step(cloud):
    client = SimpleNamespace(email=lambda action: "ci@p.iam.gserviceaccount.com")
    place = cloud.submit()
    oslogin.refuse_second_factors(client, place, {"enable-oslogin-2fa"}, "")
    with pytest.raises(AccessError, match="security keys"):
        oslogin.refuse_second_factors(client, place, {"enable-oslogin-sk"}, "")


# Assumes: Guest attributes come in worker order, with host keys by type and the instance as
# `hostname`. They are written one by one, and a policy may hide them. Source: gcloud's
# `tpu_vm/ssh.py`; guest agent's `instance_setup.go`. See also without_guest_attributes.
def test_a_tunnel_waits_for_a_name_that_is_published_after_the_keys(either, enter, mine):
    either.configure(guest_delay=1.5)
    assert mine.opens(enter(either.create(internal_ips=True))[0])


# Assumes: `instance/maintenance-event` turns to `TERMINATE_ON_HOST_MAINTENANCE`, and
# `instance/preempted` to `TRUE`. Source: TensorFlow's `failure_handling_util.py` for the first;
# reports for the second.
@pytest.mark.parametrize(
    ("fault", "notice"), [("preempt", "preemption"), ("maintenance", "maintenance")]
)
def test_a_host_reads_its_notice_from_the_metadata_server(emulator, mine, fault, notice):
    emulator.configure(key_delay=0)
    [login] = emulator.provider.access(emulator.create(), mine.public, "").logins
    server = mine.output(login, "echo $GCE_METADATA_HOST")
    assert metadata.notice(server) == ""
    control.inject(emulator.realm, fault, "pod", "1h")
    assert metadata.notice(server) == notice


def test_a_project_that_may_not_be_read_is_no_obstacle(either, enter, mine):
    either.configure(denied=["compute.projects.*"])
    assert mine.opens(enter(either.create())[0])


def test_a_new_pod_on_an_old_address_has_a_new_host_key(either, enter, mine):
    first = either.create()
    [old] = enter(first)
    either.provider.delete(first.place)
    second = either.create()
    [new] = enter(second)
    assert new.destination == old.destination
    assert second.uid != first.uid
    assert mine.opens(new)
    assert not mine.opens(old)


def test_without_guest_attributes_there_are_no_host_keys(either, enter, mine):
    either.configure(guest_attributes=False)
    [login] = enter(either.create())
    assert login.host_keys == ()
    assert mine.opens(login)


def test_a_pod_with_no_external_address_is_reached_by_tunnel(either, enter, mine):
    info = either.create(type=either.slice, internal_ips=True)
    login = enter(info)[1]
    assert login.destination == login.host.address
    assert mine.output(login, "echo $TPU_WORKER_ID") == "1"
    assert not mine.opens(login._replace(options=login.options[:2]))


def test_a_nodes_tunnel_needs_guest_attributes(cloud, mine):
    cloud.configure(guest_attributes=False)
    with pytest.raises(LinkError, match="disableGuestAttributesAccess"):
        cloud.provider.access(cloud.create(internal_ips=True), mine.public, "")


def test_a_pod_that_is_not_ready_has_no_way_in(either, enter):
    either.configure(stock={"us-central2-b": 0})
    with pytest.raises(CloudError, match="its state is queued"):
        enter(either.provider.describe(either.submit(type=either.slice)))
