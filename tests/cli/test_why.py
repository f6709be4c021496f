def test_an_incident_in_place_of_a_run_explains_that_failure_alone(workspace):
    for run, name, status in (("old", "align", 3), ("old", "call", 4), ("new", "other", 5)):
        workspace.cli("exec", "--run", run, "--name", name, "--", "sh", "-c", f"exit {status}", status=status)
    _, call = workspace.json("why", "old")
    incident = call["incident"]
    for name in (incident, incident[:6], workspace.recording("old").folder.incidents / incident):
        assert workspace.json("why", name) == [call]
    assert "no run 'nothing'" in workspace.cli("why", "nothing", status=1).stderr
