apiVersion: v2
name: berth
description: Berth's services and, optionally, their bus. The planes and the targets are elsewhere.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
