apiVersion: v2
name: shop
description: One of each thing that `helm install --wait` waits for. Its images do not exist.
version: 1.0.0
