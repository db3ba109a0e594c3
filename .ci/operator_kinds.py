"""The Prometheus Operator's CRDs, rebuilt from the Python models that were generated from them."""

import importlib
from typing import Any

KINDS = ("ServiceMonitor", "PodMonitor", "PrometheusRule")


def structural(schema: Any, named: Any) -> Any:
    """Rewrites a JSON schema in the subset that a CRD allows: no references, and no unions."""
    if "$ref" in schema:
        return structural(named[schema["$ref"].rpartition("/")[2]], named)
    if "anyOf" in schema:
        choices = [choice for choice in schema["anyOf"] if choice.get("type") != "null"]
        if len(choices) > 1:
            return {"x-kubernetes-int-or-string": True}
        return structural(choices[0], named)
    result = {key: schema[key] for key in ("type", "enum", "pattern", "required") if key in schema}
    if "properties" in schema:
        fields = schema["properties"].items()
        result["properties"] = {name: structural(field, named) for name, field in fields}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            result[key] = structural(schema[key], named)
    return result


def definition(kind: str) -> dict[str, Any]:
    # By name, because the linters run before this package is installed.
    models = importlib.import_module("cloudcoil.models.prometheus_operator.v1")
    spec = getattr(models, f"{kind}Spec").model_json_schema()
    schema = {"type": "object", "properties": {"spec": structural(spec, spec["$defs"])}}
    plural = f"{kind.lower()}s"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {
                    "name": "v1",
                    "served": True,
                    "storage": True,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }
