"""What an agent can be asked to do. Each is `function(host, request) -> result`.

Modules load on first use, which keeps an idle agent small and its start short.
"""

OPERATIONS = {
    "hello": "membership:hello",
    "authorize": "membership:authorize",
    "leave": "leave:leave",
    "prepare": "sharing:prepare",
    "mount": "sharing:mount",
    "terminal": "terminal:terminal",
    "port": "ports:connect",
    "exec": "execute:execute",
    "stamps": "execute:stamps",
    "sync": "files:sync",
    "sync.manifest": "files:manifest",
    "push": "files:push",
    "pull": "files:pull",
    "chips": "monitor:chips",
    "examine": "monitor:examine",
    "repair": "monitor:repair",
    "notice": "usage:notice",
    "idle": "usage:idle",
    "outputs": "usage:outputs",
    "job.free": "jobs:free",
    "job.start": "jobs:start",
    "job.withdraw": "jobs:withdraw",
    "job.follow": "jobs:follow",
    "job.watch": "jobs:watch",
    "job.stop": "jobs:stop",
    "job.settle": "jobs:settle",
    "job.list": "jobs:list_jobs",
    "job.exits": "jobs:exits",
}
# A retry of these resumes the first attempt. All others are safe to repeat.
RUN_ONCE = {"exec"}
