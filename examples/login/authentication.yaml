# Copy this into the state folder, put in your own issuers, and run `berth up` or `docker compose up --wait` again.
apiVersion: apiserver.config.k8s.io/v1
kind: AuthenticationConfiguration
jwt:
# People. `berth login` uses the first issuer, with the first audience as its client id.
- issuer:
    url: https://login.example.com
    audiences: [berth]
  claimMappings:
    username: {claim: email, prefix: ""}
    groups: {claim: groups, prefix: ""}
# GitHub Actions. Any repository can get a token for this audience, so the rule is what keeps the others out.
- issuer:
    url: https://token.actions.githubusercontent.com
    audiences: [berth]
  claimValidationRules:
  - expression: claims.repository_owner == 'example'
    message: the repository is not one of the organization example
  claimMappings:
    username: {claim: repository, prefix: "github:"}
# GitLab CI.
- issuer:
    url: https://gitlab.example.com
    audiences: [berth]
  claimValidationRules:
  - expression: claims.namespace_path == 'example'
    message: the project is not in the group example
  claimMappings:
    username: {claim: project_path, prefix: "gitlab:"}
