"""Starts and lists a pod's JobSets."""

from __future__ import annotations

import json
import os
import posixpath
from collections.abc import Sequence

from onepod.hosts.copy import CopyResult
from onepod.hosts.session import Session
from onepod.hosts.setup.apply import SetupResult
from onepod.jobs.base import Backend, Job
from onepod.jobs.jobset import payload, states
from onepod.jobs.jobset.job import JobSetJob
from onepod.lifecycle.plan import plan
from onepod.lifecycle.up import check_supported
from onepod.model.errors import CloudError, NotFoundError, UsageError
from onepod.model.jobs import JobSpec
from onepod.model.pods import PodSpec
from onepod.protocol.wire import Json
from onepod.providers.base import Request
from onepod.providers.gke import manifests, names
from onepod.providers.gke.kube import Absent, Conflict, Kube
from onepod.providers.gke.manifests import Work
from onepod.providers.google.owner import owner
from onepod.store.pods import load_pod

_TRIES = 20


class JobSetBackend(Backend):
    @property
    def _session(self) -> Session:
        return self._reach.session

    def setup(self, force: bool) -> SetupResult:
        """Each job sets its own containers up, so there is only checking to do."""
        check_supported(self._session.project, names.PROVIDER)
        return SetupResult(())

    def plan(self, job: JobSpec) -> list[Request]:
        """As job 0, which no job that onepod starts is. The Secret is left out."""
        session, spec = self._session, job.pod
        work, secrets = payload.prepare(session, spec, job)
        if secrets:
            name = manifests.secret_name(spec, 0)
            session.progress.note(f"Not shown: the Secret {name}, with {', '.join(secrets)}.")
        me = owner(session.realm)
        bodies = [manifests.jobset(spec, me, 0, work), *manifests.files(spec, me, 0, work)]
        return [manifests.request(spec, body) for body in bodies]

    def submit(self, job: JobSpec) -> Job:
        spec, me, cluster = self._spec(), self._session.info.owner, self._cluster()
        work, secrets = payload.prepare(self._session, spec, job)
        self._sweep()
        created = self._claim(spec, work)
        record = states.record_of(created)
        bodies = manifests.files(spec, me, record["id"], work)
        bodies += [manifests.secret(spec, me, record["id"], secrets)] if secrets else []
        # The JobSet came first so that it can own these. Its containers wait until they exist.
        parent = {key: created[key] for key in ("apiVersion", "kind")}
        parent |= {key: created["metadata"][key] for key in ("name", "uid")}
        selector = names.selector(spec.name, me, record["id"])
        try:
            for kind in ("configmaps", "secrets"):  # of an earlier JobSet that had this number
                cluster.delete(kind, selector)
            for body in bodies:
                body["metadata"]["ownerReferences"] = [parent]
                cluster.create(body)
        except BaseException:
            cluster.delete("jobsets", selector)
            raise
        if job.down:
            self._session.progress.note(
                f"{spec.name} is deleted when a command sees this job end. "
                "The chips are freed either way."
            )
        return JobSetJob(self._session, record, spec.timeout)

    def jobs(self) -> list[Job]:
        return [JobSetJob(self._session, record) for record in self._records()]

    def pull(self, source: str, dest: str, workers: Sequence[int]) -> CopyResult:
        """From what the latest job kept, by the rules of `cp -R`."""
        records, wanted = self._records(), posixpath.normpath(source)
        name = "" if source.rstrip("/").endswith("/.") else posixpath.basename(wanted)
        sizes = []
        for worker in workers:
            kept = JobSetJob(self._session, records[-1]).kept_files(worker) if records else {}
            found = {posixpath.relpath(path, wanted): data for path, data in kept.items()}
            found = {rest: data for rest, data in found.items() if ".." not in rest.split("/")}
            if not found:
                raise NotFoundError(
                    f"the latest job kept no {source} on worker {worker}",
                    "On GKE, files end with their job, but for those that keep in [gke] names.",
                )
            target = dest if len(workers) == 1 else os.path.join(dest, f"worker-{worker}", "")
            if target.endswith("/") or os.path.isdir(target):
                target = os.path.join(target, name)
            for rest, data in found.items():
                path = os.path.abspath(os.path.join(target, rest))
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "wb") as file:
                    sizes.append(file.write(data))
        return CopyResult(len(sizes), sum(sizes))

    def _cluster(self) -> Kube:
        place = self._session.info.place
        return Kube(self._session.realm, place.project, place.zone)

    def _selector(self, job: int | None = None) -> str:
        return names.selector(self._session.info.place.name, self._session.info.owner, job)

    def _spec(self) -> PodSpec:
        """What the pod was last asked to be, with [gke] as it is now."""
        realm, info, project = self._session[:3]
        record = load_pod(realm, info.place.name)
        spec = record.spec if record else project.pod._replace(name=info.place.name)
        spec = spec._replace(type=info.type, slices=info.hosts[-1].slice + 1)
        options = dict(project.pod.options or spec.options)
        options |= {"context": info.place.project, "namespace": info.place.zone}
        spec = spec._replace(provider=info.place.provider, options=tuple(options.items()))
        return plan(realm, spec).spec

    def _records(self) -> list[Json]:
        """Of the JobSets, and of the cancelled jobs, which the pod's marker remembers."""
        cluster = self._cluster()
        marker = cluster.get("configmaps", names.marker(self._session.info.place.name)) or {}
        found = [json.loads(v) for k, v in marker.get("data", {}).items() if k.startswith("job-")]
        found += map(states.record_of, cluster.find("jobsets", self._selector()))
        return [record for _, record in sorted({r["id"]: r for r in found}.items())]

    def _claim(self, spec: PodSpec, work: Work) -> Json:
        """Creates the JobSet under the first number that is free."""
        cluster = self._cluster()
        first = max((record["id"] for record in self._records()), default=0) + 1
        for number in range(first, first + _TRIES):
            body = manifests.jobset(spec, self._session.info.owner, number, work)
            try:
                return cluster.create(body)
            except Conflict:  # with another command, or with a try whose reply was lost
                for found in cluster.find("jobsets", self._selector(number)):
                    if states.record_of(found)["started"] == work.record["started"]:
                        return found
            except Absent:
                raise UsageError(
                    f"the cluster {cluster.context} does not have JobSet installed",
                    "Install it as https://jobset.sigs.k8s.io/docs/installation/ says.",
                ) from None
        raise CloudError(
            f"JobSets named {spec.name}-{first} and so on exist, and are not this pod's",
            "Choose another name for the pod.",
        )

    def _sweep(self) -> None:
        """A job that has ended needs its code and its secrets no more."""
        cluster = self._cluster()
        jobs = (states.judge(jobset, (), 1) for jobset in cluster.find("jobsets", self._selector()))
        if ended := ",".join(str(job.id) for job in jobs if job.ended):
            for kind in ("configmaps", "secrets"):
                cluster.delete(kind, f"{self._selector()},{names.JOB} in ({ended})")
