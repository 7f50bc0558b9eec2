"""Asks a command's question, from outside any event loop."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import ValidationError

from gangline_api.client.sourcing import answer
from gangline_api.naming import pod_in
from gangline_api.questions import A, AboutGang, BadQuestion, NotFound, Question, explain_invalid
from gangline_cli.options import Scope, Where
from gangline_schemas.errors import GanglineError


def asked(where: Where, kind: type[Question[A]], *, everywhere: bool = False, **asks: Any) -> A:
    try:
        question = kind(**asks)
    except ValidationError as error:
        raise BadQuestion(explain_invalid(error)) from None
    return asyncio.run(answer(where, question, everywhere=everywhere))


def asked_about(name: str, scope: Scope, where: Where, kind: type[AboutGang[A]], **asks: Any) -> A:
    if not scope.all_namespaces:
        asks |= {"namespace": scope.namespace} if scope.namespace else {"home": _home(where)}
    ask = partial(asked, where, kind, everywhere=scope.all_namespaces, at=scope.at, **asks)
    try:
        return ask(gang=name)
    except NotFound:
        # A pod that waits for admission is not in the log, so only the cluster knows its group.
        if pod := pod_in(name):
            from gangline_api.client.remote import pod_group

            if group := asyncio.run(pod_group(where, pod[0] or scope.namespace, pod[1])):
                return ask(gang=str(group))
        raise


def _home(where: Where) -> str:
    """The namespace of the kubeconfig's context. A log can be read with no kubeconfig at all."""
    from gangline_kube.kubeconfig import context_namespace

    with suppress(GanglineError):
        return context_namespace(where.kubeconfig, where.context)
    return "default"
