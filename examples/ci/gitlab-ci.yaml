# A job that gets a cluster with its own token, and stores no secret. The runner needs `berth` on its PATH.
# BERTH_SERVER is a CI variable, and BERTH_CERTIFICATE_AUTHORITY one of the type File.
e2e:
  id_tokens:
    BERTH_TOKEN: {aud: berth}
  script:
  - berth login --server "$BERTH_SERVER" --certificate-authority "$BERTH_CERTIFICATE_AUTHORITY" --token-env BERTH_TOKEN --namespace ci
  - berth run --purpose dev -- make e2e
