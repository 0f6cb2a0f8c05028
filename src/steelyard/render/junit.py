"""A parity result as JUnit XML, which CI systems show test by test."""

from __future__ import annotations

from typing import TYPE_CHECKING
from xml.etree import ElementTree

from steelyard.utils.escaping import escape_controls
from steelyard.utils.home import without_home

if TYPE_CHECKING:
    from steelyard.parity import Result

# Inconclusive is an error, not a skip: a CI system shows skipped tests as green.
_TAGS = {"fail": "failure", "inconclusive": "error", "pass": "system-out"}


def junit_xml(result: Result) -> bytes:
    """Return the XML, with one test case for each tensor."""
    verdicts = [tensor.verdict for tensor in result.tensors]
    counts = {"tests": len(verdicts), "failures": verdicts.count("fail"), "errors": verdicts.count("inconclusive")}
    totals = {key: str(count) for key, count in counts.items()}
    suites = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(suites, "testsuite", totals, name="steelyard parity", skipped="0")
    for tensor in result.tensors:
        name, policy = _xml_text(tensor.name), result.policy.name
        case = ElementTree.SubElement(suite, "testcase", name=name, classname=f"parity.{policy}")
        message = _xml_text("; ".join(tensor.reasons))
        why = {} if tensor.verdict == "pass" else {"type": tensor.verdict, "message": message}
        ElementTree.SubElement(case, _TAGS[tensor.verdict], why).text = _xml_text(str(tensor))
    ElementTree.indent(suites)
    document: bytes = ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True)
    return document


def _xml_text(text: str) -> str:
    """Return the text without home folders, and with the characters that XML forbids spelled out."""
    return escape_controls(without_home(text)).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
