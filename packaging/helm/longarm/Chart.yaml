apiVersion: v2
name: longarm
description: A Longarm registry, a store, and a mirror of a checkpoint on every node
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.25.0-0"
keywords: [rdma, cache, checkpoints]
