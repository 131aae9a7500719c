// A clang plugin that keeps clang-tidy's checks out of system headers. clang-tidy 19 walks all of
// them in every file, which is most of its time, and then discards what it found there.
// The compiler's warnings and the static analyser do not use this scope.
#include <clang/AST/ASTConsumer.h>
#include <clang/AST/ASTContext.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/Basic/SourceManager.h>
#include <clang/Frontend/FrontendPluginRegistry.h>

namespace {

using namespace clang;

// bugprone-forward-declaration-namespace compares our declarations with the system's classes.
void add_plain_classes(Decl* declaration, std::vector<Decl*>& scope) {
  if (declaration->getKind() == Decl::CXXRecord) {
    if (declaration->getLexicalDeclContext()->isFileContext()) scope.push_back(declaration);
  } else if (isa<NamespaceDecl, LinkageSpecDecl>(declaration)) {
    for (Decl* inner : cast<DeclContext>(declaration)->decls()) add_plain_classes(inner, scope);
  }
}

class Narrower : public ASTConsumer {
  void HandleTranslationUnit(ASTContext& context) override {
    std::vector<Decl*> scope;
    for (Decl* declaration : context.getTranslationUnitDecl()->decls()) {
      // What a system macro such as TEST declares counts as written where the macro is used.
      if (context.getSourceManager().isInSystemHeader(declaration->getLocation())) {
        add_plain_classes(declaration, scope);
      } else {
        scope.push_back(declaration);
      }
    }
    context.setTraversalScope(scope);
  }
};

class Plugin : public PluginASTAction {
  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance&, StringRef) override {
    return std::make_unique<Narrower>();
  }
  bool ParseArgs(const CompilerInstance&, const std::vector<std::string>&) override { return true; }
  ActionType getActionType() override { return AddBeforeMainAction; }
};

const FrontendPluginRegistry::Add<Plugin> registration("tidy-scope", "skips system headers");

}  // namespace
