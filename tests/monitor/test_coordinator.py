import pytest

from onepod.agent.probes.health import coordinator


@pytest.mark.parametrize(
    ("jax", "address", "probed"),
    [
        ("0.10.2", "", "h:8482"),
        ("0.8.1.dev20251110", "", "h:8482"),
        ("", "", "h:8482"),
        ("0.8.0", "", "h:8476"),
        ("0.6.2", "other", "other:8476"),
        ("0.6.2", "other:1234", "other:1234"),
    ],
)
def test_doctor_probes_the_port_that_this_jax_uses(jax, address, probed):
    variables = {"ONEPOD_COORDINATOR": "h:8482", "JAX_COORDINATOR_ADDRESS": address}
    assert coordinator(variables, jax) == probed
