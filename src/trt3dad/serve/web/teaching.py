"""The routes that show and change what a bank has been taught."""

from fastapi import APIRouter

from trt3dad.serve.records import Change
from trt3dad.serve.teaching.lesson import Request
from trt3dad.serve.teaching.teacher import Proposal, Teacher, Version


def teaching_routes(teacher: Teacher) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.post("/proposal", status_code=202)
    def propose(request: Request) -> Proposal:
        """Tries a change on a copy of the bank, while the line runs. One can be open at a time."""
        return teacher.propose(request)

    @router.get("/proposal")
    async def proposal() -> Proposal | None:
        """Once it is `ready`, its preview says what would change among the stored scans and the kit."""
        return teacher.proposal

    @router.post("/proposal/{proposal_id}/apply")
    def apply(proposal_id: int) -> Change:
        return teacher.apply(proposal_id)

    @router.delete("/proposal/{proposal_id}", status_code=204)
    def discard(proposal_id: int) -> None:
        teacher.discard(proposal_id)

    @router.get("/changes")
    def changes() -> list[Version]:
        """What has been applied, the newest first."""
        return teacher.changes()

    return router
